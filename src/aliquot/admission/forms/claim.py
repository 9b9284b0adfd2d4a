"""A DRA claim. `admission/claims.py` has read its template."""

from aliquot.admission.forms.form import Form
from aliquot.model.claims import FORM

CLAIM = Form(FORM, (), lambda limits: limits.claimed)
