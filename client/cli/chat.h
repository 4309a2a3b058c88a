/* A running `dgemma chat`, as its /commands see it. Functions that return an int return an exit status. */
#ifndef DG_CLIENT_CLI_CHAT_H
#define DG_CLIENT_CLI_CHAT_H

#include "client/cli/command.h"
#include "client/cli/conversation.h"
#include "proto/buffer.h"

struct dg_chat {
    const struct dg_invocation *invocation;
    struct dg_conversation conversation;
    struct dg_buffer files; /* they go before the user's next turn */
    bool finished;
};

/* Replaces the messages from index `keep` on with `message`, which it takes over and which may be NULL, and
 * the model's reply. Without a reply the conversation stays as it was. */
int dg_chat_continue(struct dg_chat *chat, size_t keep, json_t *message);

/* Saves the conversation, unless it is empty or the user keeps it private. */
int dg_chat_changed(struct dg_chat *chat);

/* Prints where a conversation that was just loaded left off. */
void dg_chat_recap(const struct dg_chat *chat);

/* Runs a line that starts with a slash, which it may change. */
int dg_chat_run_command(struct dg_chat *chat, char *line);

#endif
