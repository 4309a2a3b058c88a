"""The demo model: its tasks, its tokenizer and its training. Tasks and prompts need no library."""
