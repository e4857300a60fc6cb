"""What `pi-bench --walk` measures, for llama.cpp, whose own benchmark feeds only random ids.

It needs PyPI's llama-cpp-python, built with CUDA. All goes to the GPU but the experts, or else the FFNs, of the first
--cpu-layers; or, with --gpu-layers, only that many whole layers.
"""

import argparse
import ctypes
import json
import sys
import time
from typing import Any

from llama_cpp import llama_cpp as llama


def open_context(options: argparse.Namespace) -> Any:
    llama.llama_backend_init()
    library = llama._lib
    library.ggml_backend_cpu_buffer_type.restype = ctypes.c_void_p
    layers = "|".join(map(str, range(options.cpu_layers)))
    pattern = ctypes.create_string_buffer(rf"blk\.({layers})\.ffn_(\w+_exps|(gate|up|down)\.weight)".encode())
    overrides = (ctypes.c_void_p * 4)(ctypes.addressof(pattern), library.ggml_backend_cpu_buffer_type())

    loading = llama.llama_model_default_params()
    loading.n_gpu_layers = options.gpu_layers
    loading.load_mode = llama.LLAMA_LOAD_MODE_NONE  # pinned, which prefills several times faster than mapped
    loading.tensor_buft_overrides = ctypes.addressof(overrides)
    model = llama.llama_model_load_from_file(options.model.encode(), loading)

    running = llama.llama_context_default_params()
    running.n_ctx, running.n_batch, running.n_ubatch = options.context, options.prompt, options.pass_size
    running.n_threads = running.n_threads_batch = options.threads
    running.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
    running.swa_full = False
    running.moe_cache_size, running.moe_cache_cpu_share = options.cache_mib << 20, options.cpu_share
    context = model and llama.llama_init_from_model(model, running)
    return context or sys.exit("llama.cpp could not load the model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    defaults = {"threads": 8, "context": 4096, "prompt": 2048, "tokens": 256, "pass-size": 512, "depth": 0}
    for name, default in (defaults | {"gpu-layers": 999, "cpu-layers": 0, "cache-mib": 0, "cpu-share": 0.0}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    context = open_context(options)

    def rate(first: int, count: int, together: int) -> float:
        array = llama.llama_token * together
        passes = [array(*range(at, at + together)) for at in range(first, first + count, together)]
        start = time.perf_counter()
        for ids in passes:
            if llama.llama_decode(context, llama.llama_batch_get_one(ids, together)) != 0:
                sys.exit("llama.cpp could not run a pass")
            llama.llama_synchronize(context)
        return count / (time.perf_counter() - start)

    depth, prompt, tokens = options.depth, options.prompt, options.tokens
    rate(0, prompt, prompt)
    llama.llama_memory_clear(llama.llama_get_memory(context), True)
    for first in range(0, depth, prompt):
        rate(first, min(prompt, depth - first), min(prompt, depth - first))
    prefill = rate(depth, prompt, prompt)
    rate(depth + prompt, tokens, 1)
    decode = rate(depth + prompt + tokens, tokens, 1)
    print(json.dumps({"prefill_tokens_per_s": prefill, "decode_tokens_per_s": decode}))


if __name__ == "__main__":
    main()
