"""An agent to measure. From this folder:

agl eval cases.csv --agent agent.py --model gpt-6-luna --model gpt-6.2-sol --html report.html
"""

from agl import Loop
from agl.std_tools import calc


def agent(llm):
    return Loop(llm, [calc], system="Use calc for arithmetic. Answer in one line.", max_steps=5)
