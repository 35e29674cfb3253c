"""A LangGraph agent that looks up a note by embedding, and then works with a tool."""

from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

NOTES = ["Carry the tens from right to left.", "The order of the terms does not matter."]
SYSTEM = "You are a tutor who solves sums. End with a line that starts with 'Answer:'."


class State(MessagesState):
    note: str


@tool
def count_digits(number: int) -> int:
    """Count the digits of a whole number."""
    return len(str(number))


# The check of lengths would download a tokeniser.
embeddings = OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False)
store = InMemoryVectorStore.from_texts(NOTES, embeddings)
model = ChatOpenAI(model="gpt-4.1-mini", temperature=0).bind_tools([count_digits])


def retrieve(state: State):
    (nearest,) = store.similarity_search(state["messages"][0].content, k=1)
    return {"note": nearest.page_content}


def reason(state: State):
    system = SystemMessage(f"{SYSTEM}\n\nNote: {state['note']}")
    return {"messages": [model.invoke([system, *state["messages"]])]}


builder = StateGraph(State)
builder.add_sequence([retrieve, reason])
builder.add_node("tools", ToolNode([count_digits]))
builder.add_edge(START, "retrieve")
builder.add_conditional_edges("reason", tools_condition)
builder.add_edge("tools", "reason")
graph = builder.compile()


def answer(question):
    return graph.invoke({"messages": [("user", question)]})["messages"][-1].content
