"""A Program to its front of Proposals, and a Proposal to a Schedule. Every choice is made here."""
