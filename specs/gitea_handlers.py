"""Handlers for gitea.yaml."""

import asyncio
import base64

from mcpgen.runtime.handler import Context, Json, ToolError, UpstreamError


async def read_issue(ctx: Context, owner: str, repo: str, number: int) -> Json:
    where = {"owner": owner, "repo": repo, "index": number}
    issue, comments = await asyncio.gather(ctx.call("issueGetIssue", where), ctx.call("issueGetComments", where))
    discussion = [{"author": post["user"]["login"], "text": post["body"]} for post in (issue, *comments)]
    return {"title": issue["title"], "state": issue["state"], "discussion": discussion}


async def close_issue(ctx: Context, owner: str, repo: str, number: int, reason: str) -> str:
    where = {"owner": owner, "repo": repo, "index": number}
    await ctx.call("issueCreateComment", where, body=reason)
    await ctx.call("issueEditIssue", where, state="closed")
    return f"Closed {owner}/{repo}#{number}."


async def propose_change(ctx: Context, owner: str, repo: str, path: str, content: str, branch: str, title: str) -> Json:
    where = {"owner": owner, "repo": repo}
    base = (await ctx.call("repoGet", where))["default_branch"]
    change = {"path": path, "content": base64.b64encode(content.encode()).decode(), "operation": "create"}
    if existing := await _file(ctx, owner, repo, path):
        change |= {"operation": "update", "sha": existing["sha"]}
    await ctx.progress(0, 2, "Committing")
    # This fails if the branch exists, where a commit's `new_branch` would write straight to the main branch.
    await ctx.call("repoCreateBranch", where, new_branch_name=branch)
    await ctx.call("repoChangeFiles", where, files=[change], message=title, branch=branch)
    await ctx.progress(1, 2, "Opening the pull request")
    pull = await ctx.call("repoCreatePullRequest", where, head=branch, base=base, title=title)
    return {"number": pull["number"], "url": pull["html_url"]}


async def merge_pull_request(ctx: Context, owner: str, repo: str, number: int) -> str:
    where = {"owner": owner, "repo": repo, "index": number}
    pull = await ctx.call("repoGetPullRequest", where)
    size = f"+{pull['additions']} -{pull['deletions']}"
    if not await ctx.confirm(f'Merge "{pull["title"]}" ({size}) into {pull["base"]["ref"]} of {owner}/{repo}?'):
        raise ToolError("The user declined, and nothing was merged.")
    # `pull` is still the reply from before the question, so Gitea refuses if commits were pushed since.
    await ctx.call("repoMergePullRequest", where, Do="squash", head_commit_id=pull["head"]["sha"])
    return f"Merged {owner}/{repo}#{number}."


async def readme(ctx: Context, owner: str, repo: str) -> Json:
    return await ctx.call("read_file", owner=owner, repo=repo, path="README.md")


async def _file(ctx: Context, owner: str, repo: str, path: str) -> Json:
    """None if the main branch has no such file."""
    try:
        found = await ctx.call("repoGetContents", owner=owner, repo=repo, filepath=path)
    except UpstreamError as error:
        if error.status == 404:
            return None
        raise
    if isinstance(found, list):
        raise ToolError(f"{path} is a folder.")
    return found
