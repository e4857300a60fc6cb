"""The built-in page, in Chromium."""

import json
import unittest

from browser import Browser
from running import CHAT, LONG_CONTEXT, TINY_SPARSE, Server, token_of

MARKUP = "<img src=x onerror=alert(1)><b>bold</b> &amp;"


class Page(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.browser = cls.enterClassContext(Browser())

    def visit(self, *flags):
        self.server = self.enterContext(Server("--alias", MARKUP, "--hot-share", 0.25, *flags, model=TINY_SPARSE))
        self.browser.visit(self.server.url)
        self.browser.wait("document.querySelector('#model:not(:empty), #unlock:not([hidden])') !== null")

    def steer(self, **parameters):
        """Adds these to the page's requests, since the model's weights are random."""
        self.browser.run(f"""window.plainFetch ??= fetch;
            window.fetch = (path, options) => plainFetch(path, options.body === undefined ? options :
                {{...options, body: JSON.stringify({{...JSON.parse(options.body), ...{json.dumps(parameters)}}})}})""")

    def send(self, message):
        self.browser.type(message)
        self.browser.wait("document.querySelector('#send').textContent === 'Send'")

    def requests(self):
        return [event["request"] for event in self.browser.heard("Network.requestWillBeSent")]

    def last_messages(self):
        last = [request for request in self.requests() if request["url"].endswith(CHAT)][-1]
        return [message["content"] for message in json.loads(last["postData"])["messages"]]

    def test_a_conversation_and_its_figures(self):
        self.visit()
        self.steer(max_tokens=5, logit_bias={token_of("<"): 100})
        self.send(MARKUP)
        self.send("More")
        self.assertEqual(self.browser.texts("#model, #log > *"), [MARKUP, MARKUP, "<<<<<", "More", "<<<<<"])
        self.assertEqual(self.browser.texts("#model *, #log > * *"), [])
        self.assertEqual(self.last_messages(), [MARKUP, "<<<<<", "More"])

        self.browser.wait("document.querySelectorAll('.layer').length === 5")
        width = "[...document.querySelectorAll('.layer .%s')].reduce((sum, bar) => sum + bar.offsetWidth, 0)"
        hot, cold = (self.browser.run(width % side) for side in ("hot", "cold"))
        neurons = sum(self.server.metrics()[f'pi_layer_neurons{{layer="blk.{n}.ffn",side="hot"}}'] for n in range(5))
        self.assertAlmostEqual(hot / (hot + cold), neurons / (5 * 64), delta=0.01)
        self.browser.wait("parseFloat(getComputedStyle(document.querySelector('.layer .cold'), '::before').width) > 0")
        self.assertEqual(self.browser.heard("Log.entryAdded") + self.browser.heard("Runtime.exceptionThrown"), [])
        self.assertTrue(all(request["url"].startswith((self.server.url, "data:")) for request in self.requests()))

    def test_markup_in_a_reply_stays_text(self):
        self.visit()
        stream = f"data: {json.dumps({'choices': [{'delta': {'content': MARKUP}}]})}\n\ndata: [DONE]\n\n"
        self.browser.run(f"""const plain = fetch;
            window.fetch = async (path, options) => options.body ? new Response({json.dumps(stream)}) : plain(path)""")
        self.send("Hello")
        self.assertEqual(self.browser.texts(".assistant, .assistant *"), [MARKUP])
        with self.assertRaisesRegex(AssertionError, "TrustedHTML"):
            self.browser.run("document.body.innerHTML = '<b>'")

    def test_a_reply_streams_until_it_is_stopped(self):
        self.visit("--parallel", 1, *LONG_CONTEXT)
        self.steer(logit_bias={token_of("a"): 100})
        self.browser.type("Hello")
        self.browser.wait("document.querySelector('.assistant').textContent.length > 10")
        self.browser.wait("document.querySelector('#rate').textContent > 0")
        self.assertEqual(self.browser.texts("#send, #running"), ["Stop", "1"])
        self.browser.run("document.querySelector('#send').click()")
        self.server.wait_for(running=0)

    def test_a_refused_message_is_not_lost(self):
        self.visit()
        self.send("x" * 200)
        self.assertIn("the context holds 128", self.browser.texts("#error")[0])
        self.assertEqual(self.browser.run("document.querySelector('#message').value"), "x" * 200)
        self.assertEqual(self.browser.texts("#log > *"), [])

    def test_the_oldest_turns_go_when_the_context_is_full(self):
        self.visit()
        self.steer(max_tokens=1, logit_bias={token_of("a"): 100})
        for letter in "xyz":
            self.send(letter * 45)
        self.assertEqual(self.last_messages(), ["y" * 45, "a", "z" * 45])
        self.assertIn("the oldest 1", self.browser.run("document.querySelector('#log').lastChild.dataset.note"))

    def test_it_asks_for_the_key(self):
        self.visit("--api-key", "secret")
        self.browser.type("wrong")
        self.browser.wait("document.querySelector('#state').textContent === 'the key is wrong'")
        self.browser.type("secret")
        self.browser.wait("document.querySelector('#model').textContent")
        self.steer(max_tokens=2, logit_bias={token_of("a"): 100})
        self.send("Hello")
        self.assertEqual(self.browser.texts(".assistant"), ["aa"])


if __name__ == "__main__":
    unittest.main()
