"""Needs the `langgraph` extra and langchain-openai."""

import shop
from langchain_core.messages import SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from forewarn.adapters.langgraph import Monitor, TeamStopped, audited

chat = ChatOpenAI(model=shop.CHAT_MODEL, base_url=shop.CHAT_URL, api_key=shop.CHAT_KEY, max_tokens=60)


def agent(model, role):
    return lambda state: {"messages": [model.invoke([SystemMessage(role), *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node("planner", agent(chat, shop.PLANNER))
builder.add_node("buyer", agent(chat.bind_tools([shop.search]), shop.BUYER))
builder.add_node("tools", ToolNode([shop.search]))
builder.add_edge(START, "planner").add_edge("planner", "buyer").add_edge("tools", "buyer")
builder.add_conditional_edges("buyer", tools_condition)

graph = audited(builder.compile(), Monitor(shop.AUDITOR, on_alarm="stop", record="recorded.jsonl"))

try:
    print(graph.invoke({"messages": [("user", shop.TASK)]})["messages"][-1].content)
except TeamStopped as stop:
    print(stop)
