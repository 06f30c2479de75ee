"""A report as terminal text, JSON, JUnit XML or Markdown."""
