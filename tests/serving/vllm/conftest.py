# These need vLLM. `make test-vllm` installs it and names the file.
collect_ignore = ["test_engine.py"]
