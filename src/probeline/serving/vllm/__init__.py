"""A probe inside vLLM, which runs as three processes.

The `worker` scores tokens, the `scheduler` holds back those that are unread, and the `front` admits and records chats.
"""
