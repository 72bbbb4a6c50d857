"""Necks, heads, matching and losses."""
