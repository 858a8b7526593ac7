"""Settings for logging in to a cluster with a cloud identity."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from reconciler.config.fields import Section

_Text = Annotated[str, Field(min_length=1)]


class EksSettings(Section):
    cluster: _Text | None = None
    """The cluster's name in EKS. Default: its name in this config."""
    region: _Text | None = None
    """Default: the region in the cluster's address, then AWS's own settings."""
    role_arn: str | None = None
    """An IAM role to assume."""

    @field_validator("role_arn")
    @classmethod
    def _is_an_arn(cls, arn: str | None) -> str | None:
        if arn is not None and not (arn.startswith("arn:") and ":role/" in arn):
            raise ValueError("must be a role's ARN, such as arn:aws:iam::123456789012:role/NAME")
        return arn


class GkeSettings(Section):
    """Google's application default credentials. It has no fields."""


class AksSettings(Section):
    """Azure's default credentials. It has no fields."""


class CloudAuthSettings(Section):
    eks: EksSettings | None = None
    """Use AWS credentials. Needs the Python extra `eks`."""
    gke: GkeSettings | None = None
    """Set `{}` to use Google credentials. Needs the extra `gke`."""
    aks: AksSettings | None = None
    """Set `{}` to use Azure credentials. Needs the extra `aks`."""

    @model_validator(mode="after")
    def _one_cloud(self) -> Self:
        if [self.eks, self.gke, self.aks].count(None) != 2:
            raise ValueError("needs exactly one of eks, gke and aks, such as `gke: {}`")
        return self
