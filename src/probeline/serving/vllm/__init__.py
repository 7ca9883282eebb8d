"""`probeline vllm`: probes inside vLLM, which runs as three processes.

The `worker` scores tokens, and the `scheduler` holds back those that are unread. In the API server's process, `routes`
admits the requests that `bodies` reads, `engine` passes vLLM's results through the chat session, and `client` loads
probes into the workers, once they have passed the `check`.
"""
