"""The importers by name. Each turns a corpus as it was published into a draft of its manifest."""

from collections.abc import Callable

from evenvoice.corpora.importers.cn_celeb import import_cn_celeb
from evenvoice.corpora.importers.crema_d import import_crema_d
from evenvoice.corpora.importers.draft import Draft
from evenvoice.corpora.importers.folder import import_folder
from evenvoice.corpora.importers.iemocap import import_iemocap
from evenvoice.corpora.importers.kaldi import import_kaldi
from evenvoice.corpora.importers.msp_podcast import import_msp_podcast
from evenvoice.corpora.importers.table import import_table
from evenvoice.corpora.importers.voxceleb import import_voxceleb

IMPORTERS: dict[str, Callable[..., Draft]] = {
    "crema-d": import_crema_d,
    "msp-podcast": import_msp_podcast,
    "iemocap": import_iemocap,
    "voxceleb": import_voxceleb,
    "cn-celeb": import_cn_celeb,
    "kaldi": import_kaldi,
    "folder": import_folder,
    "table": import_table,
}
