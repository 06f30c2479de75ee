"""The forges (GitHub, GitLab, Gitea, Gitee): reading their webhooks, and posting to them.

A webhook's URL names its forge, since the headers cannot: Gitea also sends GitHub's.
"""

from opparity_api.forges import gitea, gitee, github, gitlab
from opparity_api.forges.base import Forge, ForgeWithStatuses

WITH_STATUSES: dict[str, ForgeWithStatuses] = {"github": github, "gitlab": gitlab, "gitea": gitea}
FORGES: dict[str, Forge] = {**WITH_STATUSES, "gitee": gitee}
