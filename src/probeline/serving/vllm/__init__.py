"""`probeline vllm`: probes inside vLLM, which runs as three processes.

The `worker` scores tokens, and the `scheduler` holds back those that are unread. In the API server's process, `routes`
admits requests and `engine` passes vLLM's results through the chat session.
"""
