"""What each box of the loop does: hooks, journaling, threads and streaming all live here."""
