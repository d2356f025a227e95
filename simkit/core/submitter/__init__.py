"""The queue-gated submitter."""

from simkit.core.submitter.candidate_files import CandidateFileError, load_candidates
from simkit.core.submitter.candidates import SubmitCandidate
from simkit.core.submitter.decisions import SubmitDecision
from simkit.core.submitter.keys import model_key
from simkit.core.submitter.settings import SubmitterSettings
from simkit.core.submitter.submitter import Submitter

__all__ = [
    "CandidateFileError",
    "SubmitCandidate",
    "SubmitDecision",
    "Submitter",
    "SubmitterSettings",
    "load_candidates",
    "model_key",
]
