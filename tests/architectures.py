"""A very small random model of any transformers architecture, with a tokenizer for a few facts."""

import functools

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from dsprobe.facts.wording import OBJECT  # noqa: F401
