"""The built-in heads, losses, penalties and metrics.

Those that need torch are named and not imported, so that reading a search space does not wait for it.
A `stacked` one computes all the models of a pack in one call. Any other is written for one model.
A pooled head with `options` reads frames too, and they say which.
"""

import numpy as np

from evenvoice import register
from evenvoice.emotion.head_options import FinetunedOptions, LayerAttentionOptions

# A change in the training loop raises the version of every head.
register.head("pooled", pooled=True, stacked=True)("evenvoice.emotion.heads.pooled:Pooled")
register.head("gru_transformer", stacked=True)("evenvoice.emotion.heads.gru_transformer:GruTransformer")
register.head("layer_attention", pooled=True, stacked=True, options=LayerAttentionOptions)(
    "evenvoice.emotion.heads.layer_attention:LayerAttention"
)
register.head("finetuned", pooled=True, stacked=True, options=FinetunedOptions)(
    "evenvoice.emotion.heads.finetuned:Finetuned"
)

register.loss("ccc", stacked=True)("evenvoice.emotion.losses:mean_ccc_loss")

for _name in "discrimination", "residual", "corrected", "adversary", "dro":
    register.penalty(_name, stacked=True)(f"evenvoice.emotion.penalties:{_name}")


@register.metric("spread")
def spread(predictions: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    """The predictions' standard deviation as a share of the labels'."""
    return float(predictions.std(dtype=np.float64) / (labels.std() or np.nan))
