// Chat templates for models that were published without one.
#pragma once

#include <array>
#include <string_view>

#include "pi/core/isa.hpp"

namespace pi::detail::inline PI_ISA {

struct BuiltInTemplate {
  std::string_view name;
  std::string_view stop_string;
  std::string_view source;
};

// Comes before each of them. It sets `system`, which may be empty, and `turns`, the other messages.
inline constexpr std::string_view template_prologue = R"(
  {%- set has_system = messages and messages[0].role == 'system' -%}
  {%- set system = messages[0].content if has_system else '' -%}
  {%- set turns = messages[1:] if has_system else messages -%})";

inline constexpr auto built_in_templates = std::to_array<BuiltInTemplate>({
    {"alpaca", "\n### Instruction:", R"(
  {{- system or 'Below is an instruction that describes a task. '
                ~ 'Write a response that appropriately completes the request.' -}}
  {%- for turn in turns -%}
    {%- if turn.role == 'assistant' -%} {{ '\n\n### Response:\n' ~ turn.content | trim ~ eos_token }}
    {%- else -%} {{ '\n\n### Instruction:\n' ~ turn.content }}
    {%- endif -%}
  {%- endfor -%}
  {{ '\n\n### Response:\n' if add_generation_prompt }})"},

    {"chatml", "<|im_end|>", R"(
  {%- for turn in messages -%} {{ '<|im_start|>' ~ turn.role ~ '\n' ~ turn.content ~ '<|im_end|>\n' }} {%- endfor -%}
  {{ '<|im_start|>assistant\n' if add_generation_prompt }})"},

    {"falcon", "\nUser:", R"(
  {{- system | trim -}}
  {%- for turn in turns -%} {{ '\n\n' ~ turn.role | capitalize ~ ': ' ~ turn.content | trim }} {%- endfor -%}
  {{ '\n\nAssistant:' if add_generation_prompt }})"},

    {"llama2", "[INST]", R"(
  {%- for turn in turns -%}
    {%- set lead = '<<SYS>>\n' ~ system ~ '\n<</SYS>>\n\n' if system and loop.first else '' -%}
    {%- if turn.role == 'assistant' -%} {{ ' ' ~ turn.content | trim ~ ' ' ~ eos_token }}
    {%- else -%} {{ bos_token ~ '[INST] ' ~ (lead ~ turn.content) | trim ~ ' [/INST]' }}
    {%- endif -%}
  {%- endfor -%})"},

    {"llama3", "<|eot_id|>", R"(
  {%- macro header(role) -%} {{ '<|start_header_id|>' ~ role ~ '<|end_header_id|>\n\n' }} {%- endmacro -%}
  {{ bos_token }}
  {%- for turn in messages -%} {{ header(turn.role) ~ turn.content | trim ~ '<|eot_id|>' }} {%- endfor -%}
  {{ header('assistant') if add_generation_prompt }})"},

    {"mistral", "[INST]", R"(
  {{- bos_token -}}
  {%- for turn in turns -%}
    {%- set lead = system ~ '\n\n' if system and loop.first else '' -%}
    {%- if turn.role == 'assistant' -%} {{ ' ' ~ turn.content | trim ~ eos_token }}
    {%- else -%} {{ '[INST] ' ~ lead ~ turn.content ~ ' [/INST]' }}
    {%- endif -%}
  {%- endfor -%})"},

    {"vicuna", "USER:", R"(
  {{- system or "A chat between a curious user and an artificial intelligence assistant. "
                ~ "The assistant gives helpful, detailed, and polite answers to the user's questions." }}{{ ' ' }}
  {%- for turn in turns -%}
    {%- if turn.role == 'assistant' -%} {{ 'ASSISTANT: ' ~ turn.content | trim ~ eos_token }}
    {%- else -%} {{ 'USER: ' ~ turn.content ~ ' ' }}
    {%- endif -%}
  {%- endfor -%}
  {{ 'ASSISTANT:' if add_generation_prompt }})"},
});

}  // namespace pi::detail::inline PI_ISA
