"""Runs the same transfers through peerlane and its peers. docs/compare.md is the manual."""
