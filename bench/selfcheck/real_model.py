"""The profiler's view of a real model's step, which model.py runs in the tracer's venv."""

import argparse
import statistics
from time import perf_counter

import torch
import transformers

WARM_UP, STEPS = 2, 20  # of 512 tokens


def main(name: str, task: str, length: int) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False).eval()
    tokens, cache, readings = torch.randint(model.config.vocab_size, (1, length)), None, []
    if task == "decode":
        cache, tokens = model(tokens, logits_to_keep=1).past_key_values, tokens[:, -1:]
    for _ in range(WARM_UP + STEPS * 512 // length):
        with torch.profiler.profile() as profile:
            start = perf_counter()
            model(tokens, past_key_values=cache, logits_to_keep=1)
            step_s = perf_counter() - start
        seconds = {row.key: row.self_cpu_time_total / 1e6 for row in profile.key_averages()}
        attention_s = sum(its for operator, its in seconds.items() if "flash_attention" in operator)
        readings.append((seconds["aten::mm"], attention_s, step_s))
    for what, column in zip(
        ("weight products", "attention", "step"), zip(*readings[WARM_UP:], strict=True), strict=True
    ):
        print(f"{what}: {statistics.median(column):.3g} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    parser.add_argument("task", nargs="?", default="prefill", choices=("prefill", "decode"))
    parser.add_argument("length", nargs="?", type=int, default=512)
    main(**vars(parser.parse_args()))
