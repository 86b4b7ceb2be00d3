"""Every module here is a suite: its `run(lab)` measures, and returns Markdown tables."""
