"""Streams a model's answer: chat.py MODEL QUESTION"""

import sys

import skerry

model = skerry.Model(sys.argv[1])
for text in model.stream([{"role": "user", "content": sys.argv[2]}], max_tokens=64, temperature=0):
    print(text, end="", flush=True)
print()
