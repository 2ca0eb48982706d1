"""Forwarding proxies as arms of SOMA Bench."""
