"""Finds, builds, checks and loads the native libraries."""
