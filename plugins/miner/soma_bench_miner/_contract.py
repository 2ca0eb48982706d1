"""What a miner can import when the SOMA network runs it."""

PACKAGES = (
    "tiktoken==0.12.0",
    "nltk>=3.8",
    "regex",
    "numpy>=1.24",
    "scipy>=1.11",
    "scikit-learn>=1.3",
    "networkx>=3.2",
    "summa",
    "yake",
    "rake-nltk",
    "fastapi",
    "uvicorn",
    "pydantic>=2.7",
)
"""As pip is asked for them."""
MODULES = frozenset(
    {"tiktoken", "tiktoken_ext", "nltk", "regex", "numpy", "scipy", "sklearn", "networkx"}
    | {"summa", "yake", "rake_nltk", "fastapi", "uvicorn", "pydantic"}
)
"""The same packages, as they are imported."""
INCIDENTAL_MODULES = frozenset(
    {"annotated_types", "anyio", "certifi", "charset_normalizer", "click", "h11", "idna"}
    | {"jellyfish", "joblib", "pydantic_core", "requests", "segtok", "starlette", "tabulate"}
    | {"threadpoolctl", "tqdm", "typing_extensions", "urllib3"}
)
"""There only because a promised package needs them."""
REMOVED_IN_3_12 = frozenset({"asynchat", "asyncore", "distutils", "imp", "smtpd"})
"""The SOMA network runs Python 3.12, which lacks these modules of earlier versions."""
