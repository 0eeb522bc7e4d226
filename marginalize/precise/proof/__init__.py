"""Proven enclosures in Arb's ball arithmetic. docs/proofs.md gives the argument."""

from marginalize.precise.proof.prover import Prover

__all__ = ["Prover"]
