// Calls to the public API. The token lasts as long as the tab.

const dialog = document.querySelector("#token");
let asking = null;

export class Refusal extends Error {}

// Resolves to whether a token was given. Calls that are refused together share one question.
function askForToken(question) {
  asking ??= new Promise((resolve) => {
    const input = dialog.querySelector("input");
    dialog.querySelector("p").textContent = question;
    dialog.returnValue = input.value = "";
    dialog.onclose = () => {
      if (dialog.returnValue) sessionStorage.setItem("token", input.value.trim());
      asking = null;
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
  });
  return asking;
}

// `path` is a list of segments, so that a name can never be anything but one segment.
export async function call(path, query = {}, body = undefined, patient = false) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`, {
    method: body ? "PUT" : "GET",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    signal: patient ? null : AbortSignal.timeout(10_000),
  });
  if (response.ok) return response;
  const { error } = await response.json();
  const questions = {
    401: token ? "That token is wrong. Enter the read or the write token." : "This service needs a token.",
    403: token && "A change needs the write token.",
  };
  const question = questions[response.status];
  if (question && (token !== sessionStorage.getItem("token") || (await askForToken(question)))) {
    return call(path, query, body, patient);
  }
  throw new Refusal(error.message);
}

export const get = async (path, query) => (await call(path, query)).json();

// Saves a reply as a file, under the name that the service gives it. One that breaks off is not saved.
export async function save(path, query) {
  const response = await call(path, query, undefined, true);
  const download = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download }).click();
  setTimeout(URL.revokeObjectURL, 60_000, href);
}
