class Events:
    """A plugin that keeps the trace in memory."""

    def __init__(self):
        self.all = []

    def on_trace(self, event):
        self.all.append(event)

    def of(self, kind):
        return [event.data for event in self.all if event.kind == kind]


def results_in(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]
