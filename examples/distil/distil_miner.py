"""A third party's compressor as a miner: all the work is done by the package `distil-llm`."""

import distil


def compress_messages(messages):
    return distil.compress_messages(messages).messages
