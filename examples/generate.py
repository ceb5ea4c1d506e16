"""Answers a question with SmolLM2, whose KV cache stays on the device. See docs/state.md."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import hotloop

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"


def greedy_tokens(session: hotloop.Session, prompt: list[int], count: int) -> Iterator[int]:
    state = session.state(capacity=len(prompt) + count)
    new, length = prompt, len(prompt)
    for _ in range(count):
        feed = {"input_ids": [new], "attention_mask": np.ones((1, length), np.int64)}
        token = int(state.run(feed)["logits"][0, -1].argmax())
        yield token
        new, length = [token], length + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what onnxruntime-genai's model builder wrote")
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=100, help="the longest answer (100)")
    parser.add_argument("--device", default="auto", help="cpu or cuda")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    session = hotloop.Session(options.folder / "model.onnx", device=options.device)
    prompt = tokenizer.encode(CHAT.format(options.question)).ids
    answer = []
    for token in greedy_tokens(session, prompt, options.tokens):
        if token == tokenizer.token_to_id(END):
            break
        answer.append(token)
    print(tokenizer.decode(answer))


if __name__ == "__main__":
    main()
