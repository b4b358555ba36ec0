"""Rounds in which the proxy carries a real protocol, and its upstreams come and go."""
