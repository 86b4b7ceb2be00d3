"""The agent card. Anyone may read it, so it gives the agent's name and nothing of its set-up."""

from a2a import types
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from starlette.responses import JSONResponse

import agl
from agl.host import Host


def card_response(host: Host, base_url: str) -> JSONResponse:
    name = host.config.agent.name
    description = host.config.agent.description or f"{name}, an agent that takes tasks as text."
    bearer = types.HTTPAuthSecurityScheme(scheme="Bearer", description="The server's token.")
    card = types.AgentCard(
        name=name,
        description=description,
        version=agl.__version__,
        supported_interfaces=[
            types.AgentInterface(
                url=f"{base_url}a2a", protocol_binding="JSONRPC", protocol_version=version
            )
            for version in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"token": types.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[types.SecurityRequirement(schemes={"token": types.StringList()})],
        default_input_modes=["text/plain", "application/json"],
        default_output_modes=["text/plain"],
        skills=[types.AgentSkill(id="task", name="Task", description=description, tags=["chat"])],
    )
    return JSONResponse(agent_card_to_dict(card))
