import torch

from evenvoice import register


@register.penalty("even_errors")
def even_errors(predictions, labels, groups):
    """How far the speakers' squared errors differ."""
    errors = (predictions - labels).square().mean(1)
    return torch.stack([errors[groups == one].mean() for one in groups.unique()]).std()
