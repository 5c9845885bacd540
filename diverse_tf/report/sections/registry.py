"""List the sections between a page's first screen and its Method, in their order."""

from diverse_tf.report.sections.alternatives import AlternativesSection
from diverse_tf.report.sections.exact import ExactSection
from diverse_tf.report.sections.groups import GroupsSection, LabelsSection
from diverse_tf.report.sections.learning_curve import LearningCurveSection
from diverse_tf.report.sections.ranking import RankingSection
from diverse_tf.report.sections.reasons import CasesSection
from diverse_tf.report.sections.section import Section
from diverse_tf.report.sections.stability import StabilitySection
from diverse_tf.report.sections.update import UpdateSection

SECTIONS: list[Section] = [
    UpdateSection(),
    GroupsSection(),
    LabelsSection(),
    StabilitySection(),
    LearningCurveSection(),
    ExactSection(),
    CasesSection(),
    AlternativesSection(),
    RankingSection(),
]
