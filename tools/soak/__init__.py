"""Overloads a server for long, and checks that it stays whole. See docs/reference/testing.md."""
