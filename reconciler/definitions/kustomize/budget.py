"""The limits on one build's work. Including a base repeatedly multiplies each of them."""

from dataclasses import dataclass

from reconciler.model import limits
from reconciler.model.errors import ReconcilerError

# Each step may bring one Secret, which each kustomization above it may change.
_VISITS = limits.KUSTOMIZATION_STEPS * limits.KUSTOMIZATION_DEPTH
_VALUE_BYTES = 256 * limits.MIB
_REMEDY = "repeats counted; include its bases fewer times, or split the layer"


class LimitExceeded(ReconcilerError):
    """A limit is exceeded, which stops the whole build."""


@dataclass(slots=True)
class Budget:
    left: int
    refusal: str

    def spend(self, amount: int = 1) -> None:
        self.left -= amount
        if self.left < 0:
            raise LimitExceeded(self.refusal)


def steps() -> Budget:
    limit = limits.KUSTOMIZATION_STEPS
    return Budget(
        limit, f"reaches more than {limit:,} kustomizations, files and Secrets, {_REMEDY}"
    )


def visits() -> Budget:
    return Budget(_VISITS, f"its transformers visit Secrets more than {_VISITS:,} times, {_REMEDY}")


def value_bytes() -> Budget:
    size = _VALUE_BYTES // limits.MIB
    return Budget(_VALUE_BYTES, f"holds more than {size} MiB of values, {_REMEDY}")
