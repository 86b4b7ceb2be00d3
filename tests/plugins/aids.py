def results_in(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]
