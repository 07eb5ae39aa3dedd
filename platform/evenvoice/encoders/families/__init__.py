"""The families of pretrained models that evenvoice runs, a file each.

A family is a class that is registered with `family="frames"` or `family="speaker"`. It has:

- `about`, which names its models in a message;
- `includes(checkpoint)`, which tells from a model's small files whether it is of this family;
- `load(checkpoint, device)`, which returns a `FrameNetwork` or a `SpeakerNetwork` from the model's library;
- for frames, `shape(checkpoint)`;
- if it has a fast path, `faster(stock, dtype)`, which makes that from what `load` returned;
- if its layers can be tuned, `top_layers(checkpoint, beneath, top)`, which returns those between the two.

These files are imported before any work starts, so torch is imported only within the functions.
"""

from typing import Literal

from evenvoice import register
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.errors import UserError

Role = Literal["frames", "speaker"]
"""What an encoder gives, which is also the key that names it in the `encoder` section."""


def family_of(checkpoint: Checkpoint, role: Role) -> register.Method:
    """Find a model's family, and refuse any other model before its weights are fetched."""
    built_in = (register.encoder[name] for name in sorted(register.encoder.built_in()))
    families = [method for method in built_in if method.traits["family"] == role]
    # A family with a fast path takes its models from a wider one without.
    families.sort(key=lambda family: not hasattr(family.load(), "faster"))
    if found := next((family for family in families if family.load().includes(checkpoint)), None):
        return found
    kind = "ONNX" if checkpoint.is_onnx else checkpoint.config().get("model_type") or "not given"
    raise UserError(
        f"{checkpoint.name} is no supported {role.removesuffix('s')} encoder: its type is {kind}. "
        f"Name {', or '.join(family.load().about for family in families)}."
    )
