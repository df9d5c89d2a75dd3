"""Gamma and Poisson draws, for all elements at once. They stay exact for huge parameters."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import lax

from jnd._ops.random.source import Source, by_rejection

# Poisson counts with a smaller mean are found by summing this many probabilities.
_SMALL_MEAN, _SMALL_COUNTS = 10, 40


def _log1p_rest(t: jax.Array) -> jax.Array:
    """`log1p(t)` less the first three terms of its series, without their cancellation."""
    series = -(t**4) * (1 / 4 - t * (1 / 5 - t * (1 / 6 - t * (1 / 7 - t / 8))))
    return jnp.where(jnp.abs(t) < 0.05, series, jnp.log(1 + t) - t * (1 - t * (1 / 2 - t / 3)))


def standard_gamma(source: Source, alpha: jax.Array) -> jax.Array:
    """Gamma draws of scale 1, by the method of Marsaglia and Tsang."""
    d = jnp.where(alpha < 1, alpha + 1, alpha) - 1 / 3

    def propose(attempt: jax.Array) -> jax.Array:
        t = source.normal(attempt) / (3 * jnp.sqrt(d))
        rejected = (t <= -1) | (source.unit(attempt) > jnp.exp(3 * _log1p_rest(t) * d))
        return jnp.where(rejected, jnp.nan, d * (1 + t) ** 3)

    draws = by_rejection(jnp.full(source.shape, jnp.nan, source.dtype), propose)
    return jnp.where(alpha < 1, draws * jnp.exp(jnp.log(source.unit()) / alpha), draws)


def poisson_counts(source: Source, mean: jax.Array) -> jax.Array:
    """Poisson draws: by inversion for a small mean, else by Hörmann's transformed rejection."""
    lam = jnp.maximum(mean, _SMALL_MEAN)
    whole, fraction = jnp.floor(lam), lam - jnp.floor(lam)
    b = 0.931 + 2.53 * jnp.sqrt(lam)
    a = 0.02483 * b - 0.059

    def propose(attempt: jax.Array) -> jax.Array:
        u = source.unit(attempt) - 0.5
        edge = 0.5 - jnp.abs(u)
        offset = jnp.floor((2 * a / edge + b) * u + fraction + 0.43)
        height = source.unit(attempt) * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b)
        accepted = height < _poisson_probability(offset - fraction, lam)
        return jnp.where(accepted & (offset >= -whole), whole + offset, jnp.nan)

    return by_rejection(
        jnp.where(mean < _SMALL_MEAN, _small_counts(source, mean), jnp.nan), propose
    )


def _poisson_probability(excess: jax.Array, lam: jax.Array) -> jax.Array:
    """The probability of the count `lam + excess`, by Stirling's series around `lam`."""
    n, t = lam + excess + 1, (excess + 1) / lam
    deviance = lam * (t**2 * (1 / 2 - t * (1 / 6 - t / 3)) + (1 + t) * _log1p_rest(t))
    correction = (1 / 12 - (1 / 360 - 1 / (1260 * n**2)) / n**2) / n
    return jnp.exp(-deviance - correction) * jnp.sqrt(n / (2 * math.pi)) / lam


def _small_counts(source: Source, lam: jax.Array) -> jax.Array:
    u = source.unit()

    def add_term(k: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        count, term, total = state
        term = term * lam / k.astype(lam.dtype)
        # Rounding may leave the total short of 1, which must not make a count run on.
        return count + ((u >= total) & (total + term > total)), term, total + term

    start = (jnp.zeros_like(u), jnp.exp(-lam), jnp.exp(-lam))
    counts: jax.Array = lax.fori_loop(1, _SMALL_COUNTS + 1, add_term, start, unroll=8)[0]
    return counts
