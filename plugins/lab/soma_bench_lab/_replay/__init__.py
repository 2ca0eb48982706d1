"""`miner replay`: what miners would have saved on recorded conversations.

`replayer` passes each call through the miners. `counting` estimates its tokens, `cache` says which
of them a provider would have had cached, and `billing` scales and prices them against the
`baseline`. `figures` sums them up, for `tables` and the `page`.
"""
