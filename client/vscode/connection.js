// JSON-RPC with a child process. It stands in for vscode-languageclient, so that installing needs no npm.
"use strict";
const { spawn } = require("child_process");

const HEADER = /^Content-Length: (\d+)\r\n\r\n/;

class Connection {
    // `handlers` has a function for each method that the server may call. `onEnd` gets the cause, once.
    constructor([program, ...args], handlers, onEnd) {
        this.handlers = handlers;
        this.waiting = new Map();
        this.lastId = 0;
        this.input = Buffer.alloc(0);
        this.child = spawn(program, args);
        let cause = "";
        this.child.on("error", (error) => (cause = error.message));
        this.child.stderr.on("data", (text) => (cause += text));
        this.child.stdin.on("error", () => {}); // "close" follows
        this.child.stdout.on("data", (bytes) => this.read(bytes));
        this.child.on("close", (status, signal) => {
            this.ended = true;
            this.waiting.forEach((resolve) => resolve(undefined));
            onEnd(cause.trim() || signal || `exit status ${status}`);
        });
    }

    send(message) {
        const body = JSON.stringify({ jsonrpc: "2.0", ...message });
        this.child.stdin.write(`Content-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
    }

    notify(method, params) {
        this.send({ method, params });
    }

    // Gives undefined for a request that failed or was cancelled.
    async request(method, params, cancellation) {
        if (this.ended) return undefined;
        const id = ++this.lastId;
        this.send({ id, method, params });
        const listener = cancellation?.onCancellationRequested(() => this.notify("$/cancelRequest", { id }));
        const result = await new Promise((resolve) => this.waiting.set(id, resolve));
        this.waiting.delete(id);
        listener?.dispose();
        return result;
    }

    read(bytes) {
        this.input = Buffer.concat([this.input, bytes]);
        let header;
        while ((header = HEADER.exec(this.input.toString("latin1", 0, 64)))) {
            const end = header[0].length + Number(header[1]);
            if (this.input.length < end) return;
            const body = this.input.toString("utf8", header[0].length, end);
            this.input = this.input.subarray(end);
            this.take(JSON.parse(body));
        }
    }

    async take({ id, method, params, result }) {
        if (!method) return this.waiting.get(id)?.(result);
        const answer = await this.handlers[method]?.(params);
        if (id !== undefined) this.send({ id, result: answer ?? null });
    }

    async close() {
        await this.request("shutdown");
        this.notify("exit");
    }
}

module.exports = { Connection };
