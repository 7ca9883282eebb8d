"""The demo: detect requests for personal health advice."""

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
