"""agl: AI agents you can read in one page and leave running."""
