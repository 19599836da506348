from sliceq_agent.command import agent

agent(prog_name="python -m sliceq_agent")
