"""Reading the residual stream inside vLLM, for `probeline vllm` and for `--engine vllm`."""
