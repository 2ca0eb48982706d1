"""Passing recorded calls through a forwarding proxy, with a scripted provider behind it.

a recorded request -> the proxy -> the scripted provider, which answers with the recorded reply
"""
