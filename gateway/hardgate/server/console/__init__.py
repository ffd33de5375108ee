"""The console: one page with a stop button, and what lab staff need before and after it."""
