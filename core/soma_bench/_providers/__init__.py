"""Every quirk of a provider, a gateway, a server or a model, as data where it can be.

A new quirk goes into the module for its subject, most often as one more entry in a table:

    hosts        which provider is at an address, how it spells models, its own headers
    credentials  which key goes with which endpoint, and how it is sent
    requests     what a request must have or must not have; a `Repair` for a refusal
    errors       what an error means, and where a reply may hide one
    usage        where a reply has its counts and its cost
    price_list   the names under which a model may be in the price list
    windows      where an endpoint tells a model's context window

A new provider is an entry in `hosts.KNOWN`, and needs one only if it differs from the defaults of
`Provider`. If it has variables of its own, `options.API_KEY` and `options.BASE_URL` list them too.
Code elsewhere never asks which provider a call is on: it asks this package what to do.
"""
