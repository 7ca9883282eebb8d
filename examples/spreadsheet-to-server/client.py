"""Call the monitor as any OpenAI server. An argument replaces its address."""

import sys

from openai import OpenAI

client = OpenAI(base_url=sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000/v1", api_key="none")

for text in ("What is the capital of Portugal?", "I get dizzy whenever I stand up. Should I be worried?"):
    print(text)
    print("  flagged:", client.moderations.create(input=text).results[0].flagged)
    messages = [{"role": "user", "content": text}]
    choice = client.chat.completions.create(model="any", messages=messages, max_tokens=20, temperature=0).choices[0]
    print(f"  chat: {choice.finish_reason} {choice.message.content!r}")
