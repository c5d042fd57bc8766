"""All that makes up for Paddle: its private APIs, its modes, and its inexact conversions."""
