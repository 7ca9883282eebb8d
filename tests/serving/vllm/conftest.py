# These need vLLM. `make test-vllm` and `make test-vllm-matrix` install it and name the files.
collect_ignore = ["test_engine.py", "test_agent.py", "test_matrix.py"]
